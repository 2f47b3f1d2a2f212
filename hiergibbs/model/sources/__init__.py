"""Point sources: their images, how they are found, and the component that holds them."""

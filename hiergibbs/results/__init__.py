"""From draws to ArviZ containers and stores."""

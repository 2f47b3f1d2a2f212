from . import updates as updates

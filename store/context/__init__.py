from store import sizes as sizes
from store import tokens as tokens

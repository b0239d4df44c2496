"""Other programs' history: data in, messages out. Nothing here touches the store's database.

`files` and `databases` give a `Source` of plain values. The named `formats` are tried on it
first, and the `guesser` reads what none of them knows. Both give `Line`s, and `entries` settles
who spoke, where and when. `opening` puts these steps together.
"""

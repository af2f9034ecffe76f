"""Tables as people save them: bytes to text (`text`), to cells (`layout`), to values (`values`), to features."""

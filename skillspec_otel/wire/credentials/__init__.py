"""Finds credentials in text, by where a value stands (`rules`, `names`) and by what it looks like (`values`)."""

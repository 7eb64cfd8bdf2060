"""Generating text: from a model's folder to tokens, and from tokens to text.

Importing this needs only NumPy. `tokenizers` and Jinja are imported when a model is loaded.
"""

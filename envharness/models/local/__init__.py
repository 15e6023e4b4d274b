"""Hugging Face models that run in this process. Importing any module here needs torch."""

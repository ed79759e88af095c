"""From text to token ids and back. Jinja2 and `tokenizers` are imported at their first use."""

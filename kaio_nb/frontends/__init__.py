"""Front ends: text in, IR out."""

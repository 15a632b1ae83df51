"""Code generators: IR in, text out, with no device."""

"""From bytes and files to checked columns. Input is validated here, once."""

"""From an Arrow schema to a codec tree, and between Arrow arrays and the arrays that codecs take."""

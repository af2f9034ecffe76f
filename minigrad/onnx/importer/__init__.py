"""From an ONNX file to Python source, in four steps.

`reading` parses and guards the file, `building` turns it into a `Graph` and folds what is constant, `patterns`
finds layers among small operators, and `writer` asks each operator's generator for its line of source.
`translation` runs them in turn, and `source` puts the lines into a file.
"""

"""What a model may ask of the importer. Past these it is refused before the work is done."""

MOST_NESTING = 16  # subgraphs and function calls inside one another; Python nests at most 20 loops
MOST_NODES = 200_000  # after functions are inlined
MOST_FOLDED_BYTES = 2**30  # all constants that are computed from other constants, together
MOST_FILE_BYTES = 2**31  # protobuf's own limit; a larger model keeps its weights in external data

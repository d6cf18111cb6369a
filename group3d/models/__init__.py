"""The proposer, the segmenter and the grouper: a protocol each, and a file for each backend."""

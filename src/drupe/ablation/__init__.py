"""Ablation studies: the comparison tables of the two papers, run on any data set."""

"""Sparse Cholesky factors with the entries of their inverse, on dense LAPACK blocks."""

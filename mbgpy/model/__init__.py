"""What is fitted: families, priors, the mesh and the latent terms."""

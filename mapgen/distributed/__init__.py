"""Training on several workers: the averaging strategies, their launch, and the handling of lost workers."""

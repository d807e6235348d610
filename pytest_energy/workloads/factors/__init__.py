"""What factorized convolutions and linear layers share: decompositions, a cache and checks."""

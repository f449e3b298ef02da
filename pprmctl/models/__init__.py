"""Loading and running models: generators, reward-model families, tree packing and devices."""

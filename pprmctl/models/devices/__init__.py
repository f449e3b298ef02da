"""The choice of devices, the locks on GPUs, and memory plans."""

"""The driver boundary on the CPU: the GPU's kernel source, built by g++ against twins of isa/."""

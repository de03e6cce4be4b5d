"""How much the emulator takes on."""

# Multiply-adds in one call: about a minute for the slowest kernels. See docs/emulator.md.
EMULATOR_WORK_LIMIT = 2**33

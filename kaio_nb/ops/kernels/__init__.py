"""The device's half of each operation. These files are in the kernel language, not Python."""

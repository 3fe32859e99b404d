"""Sources of devices, their readings and the PIDs that use them: one module or package per kernel interface."""

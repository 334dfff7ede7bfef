"""Running a coding agent over the Agent Client Protocol (ACP)."""

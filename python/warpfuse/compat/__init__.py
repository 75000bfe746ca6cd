"""Other libraries' interfaces, served by warpfuse's operators. Import each by name."""

"""Made-up data to try the tools on, created when it is first needed."""

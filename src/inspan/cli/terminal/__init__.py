"""`inspan run`: an agent on a terminal or in a pipe. Importing any of it loads asyncio."""

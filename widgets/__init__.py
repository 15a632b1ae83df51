"""The panel and its parts. They show plain data and compile nothing."""

"""HTTP routes. They parse requests, call the library or the workspace, and serialize the results."""

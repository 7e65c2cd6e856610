"""The persistent state of the web app (the "work folder" of the manual). This package does not depend on HTTP."""

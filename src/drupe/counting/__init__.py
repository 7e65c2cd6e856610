"""Counting many images and videos: input discovery, parallel inference and the result cache."""

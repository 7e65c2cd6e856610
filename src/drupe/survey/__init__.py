"""From counts on sampled trees to yield per block, with intervals."""

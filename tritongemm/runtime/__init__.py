"""From a call to its launches: check, choose, plan, launch."""

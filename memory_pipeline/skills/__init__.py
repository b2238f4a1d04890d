"""Skills: plain-text instructions, each bound to one trigger."""

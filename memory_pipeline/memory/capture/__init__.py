"""Learn from watching: capture commands, pair each failure with its pass, and draw the lesson."""

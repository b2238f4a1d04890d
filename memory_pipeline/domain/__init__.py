"""The types that every floor shares: text, knowledge, events and their fold."""

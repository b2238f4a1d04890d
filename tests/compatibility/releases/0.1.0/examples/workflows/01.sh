poimen demo sample     # a sample repository, with scripted replies in place of a model

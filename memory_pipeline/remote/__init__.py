"""Memory's operations over HTTP, for the client of a team's server, with its offline cache."""

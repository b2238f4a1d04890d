mem status
mem verify
mem rebuild --dry-run --verify-parity
mem rebuild
mem vault

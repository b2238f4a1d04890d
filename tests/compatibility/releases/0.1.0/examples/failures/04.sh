mem sig --file failure.log

"""Take a plan to reviewed commits, through a log from which any run can go on."""

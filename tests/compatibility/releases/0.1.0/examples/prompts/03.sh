poimen prompt check

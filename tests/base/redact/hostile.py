"""Pieces that, repeated, make a pattern start over and over, or find a secret at every step."""

NEAR_MISSES = [
    "|pw|\\n|-|\\n|'aB3x9z|\\n",
    *("key=", "TOKEN=$", "eyJ", "sk-", "_sk-", "://a:", "curl ", "\\", "password='", ".Aaaaaa", "A+" * 30 + "\n"),
    *("aB3/" * 16 + "\n", "aB3/" * 16 + " ", "BEGIN A-----" + "aB3/" * 16),
    "-----BEGIN RSA " + "PRIVATE KEY-----",
    *("password", "password ", "password=", "password:\n", 'PASSWORD="a"', "pw:", "<password>", "password: a "),
    *("|", "|-", "|-|\n", "|pw|\n|-|\n", "| password ", "insert into a(pw)values(", "insert into a(pw)values('a'),"),
    *("\x1b[", "\x1b[0m", "\\u001b[0mghp_", "\\\\\\e[", "echo aaaa|", "docker login ", "redis-cli -a ", "mongo "),
    *("grant ", "create user ", "a:aaaaaa@tcp(", "cookie: a=b; ", "bearer ", "authorization:", "sshpass -p", "mysql "),
]

print(sum(n**3 for n in range(40)) % 9973)

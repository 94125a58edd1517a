def redeem(price, voucher):
    return max(price - voucher, 0)

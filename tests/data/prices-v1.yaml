currency: EUR
prices:
  T4: 0.35
  A100 80GB: 2.1
  H100: 4.006
  default: 1.5

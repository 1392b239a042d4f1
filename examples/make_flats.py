"""Prints 3,000 synthetic flats as CSV, for the recipe in rent.py."""

import random

chance = random.Random(1)
districts = {"Old Town": 19, "Harbour": 15, "University": 13, "Hillside": 10}
print("building,district,year_built,area,rooms,rent")
for building in range(1000):
    district, year = chance.choice(list(districts)), chance.randint(1900, 2025)
    for _ in range(3):
        rooms = chance.randint(1, 5)
        area = round(rooms * chance.uniform(16, 32) + 10, 1)
        rent = (150 + area * districts[district] * (1 + abs(year - 1965) / 250)) * chance.gauss(1, 0.05)
        print(f"B{building},{district},{year},{area},{rooms},{rent:.0f}")

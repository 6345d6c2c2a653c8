judge:
  samples: [yes, no, unknown]
brand:
  samples: [nike, apple, dell]
material:
  samples: [plastic, wood, metal]
color:
  samples: [white, blue, red]
number:
  samples: [-10, 3.14, 58]
pattern:
  samples: [stripes, solid, plaid]
type:
  samples: [sarcasm, humor, sorrow]
animal:
  samples: [cat, dog, horse]
gender:
  samples: [male, female, woman]
time:
  samples: [7.00 am, afternoon, night]
country:
  samples: [usa, uk, china]
weather:
  samples: [rainy, sunny, windy]
sport:
  samples: [baseball, taekwondo, yoga]
fruit:
  samples: [banana, orange, apple]
food:
  samples: [bread, milk, cake]
age:
  samples: [1, 10, young]
name:
  samples: [big ben, united, jack]
reason:
  samples: [safety, fast, stability]
orientation:
  samples: [left, right, north]
location:
  samples: [beach, outside, street]
person:
  samples: [man, mom, boy]
comment:
  samples: [poor, clear, good]
object:
  samples: [umbrella, kite, frisbee]
others:
  samples: [unknown, unknown, unknown]

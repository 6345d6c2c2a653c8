# The 24 topics of Table 1 of the HybridPrompt paper, in its order and with its samples. The answers,
# patterns and cues are model-labelled. docs/prompts.md describes the format.
#
# A word's less usual topic has it among its patterns, which rank after the lists.
# Table 1 has no topic for actions, shapes or occasions: they are under sport, pattern and type.

judge:
  samples: [yes, no, unknown]
  answers: [yes, no, maybe, yeah, nope, true, false, not sure, possibly, probably, can't tell, don't know]

brand:
  samples: [nike, apple, dell]
  answers: [
    adidas, puma, reebok, converse, vans, under armour, new balance, wilson, prince, babolat, spalding,
    rawlings, louisville slugger, burton, rossignol, north face, columbia, quiksilver, billabong, polo,
    levi's, hp, lenovo, toshiba, acer, asus, ibm, sony, samsung, lg, nokia, motorola, blackberry, htc,
    panasonic, philips, canon, nikon, kodak, microsoft, mac, macbook, iphone, ipad, ipod, android, logitech,
    nintendo, wii, xbox, playstation, google, verizon, at&t, ge, whirlpool, kenmore, frigidaire, maytag, ford,
    chevy, chevrolet, dodge, jeep, gmc, toyota, honda, nissan, mazda, subaru, hyundai, kia, bmw, mercedes,
    mercedes benz, audi, volkswagen, vw, volvo, porsche, ferrari, lexus, cadillac, harley, harley davidson,
    yamaha, suzuki, kawasaki, ducati, triumph, vespa, schwinn, boeing, airbus, delta, lufthansa,
    american airlines, british airways, air france, air canada, southwest, jetblue, qantas, klm, emirates,
    virgin, amtrak, greyhound, fedex, ups, dhl, coke, coca cola, coca-cola, pepsi, sprite, mountain dew,
    dr pepper, gatorade, red bull, budweiser, bud light, heineken, corona, coors, starbucks, mcdonald's,
    mcdonalds, burger king, dunkin donuts, krispy kreme, pizza hut, domino's, heinz, kraft, nestle, dole,
    chiquita, dasani, colgate, crest, oral-b, rolex, ikea, walmart, target, lego, disney, visa, shell]
  patterns:
    - 'windows'
  cues: [
    brand, company, logo, manufacturer, make of, who makes, who made, sponsor, advertised, computer, laptop,
    phone]

material:
  samples: [plastic, wood, metal]
  answers: [
    wooden, steel, stainless steel, stainless, iron, wrought iron, aluminum, copper, brass, bronze, chrome,
    tin, ceramic, porcelain, clay, marble, granite, stone, brick, concrete, cement, asphalt, gravel, sand,
    dirt, mud, tile, linoleum, laminate, hardwood, carpet, vinyl, rubber, leather, suede, cotton, wool, silk,
    denim, nylon, polyester, fleece, lace, cloth, fabric, canvas, fur, cardboard, styrofoam, foam, foil,
    wicker, straw, bamboo, wax, fiberglass, plaster, stucco, yarn, mesh, chain link, oak, plywood, cobblestone]
  patterns:
    - 'glass|paper|rock'
  cues: [made of, made from, made out of, material, surface, fabric]

color:
  samples: [white, blue, red]
  answers: [
    black, green, yellow, orange, brown, gray, grey, pink, purple, silver, gold, tan, beige, cream, maroon,
    navy, teal, turquoise, aqua, violet, lavender, magenta, burgundy, khaki, olive, peach, ivory, blonde,
    blond, brunette, multicolored, multi, multi-colored, rainbow, neon, colorful, color, sepia, bronze,
    off white, black and white]
  cues: [color, colour, colors, colours]

number:
  samples: [-10, 3.14, 58]
  answers: [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, zero, one, two, three, four, five, six, seven, eight, nine, ten, eleven,
    twelve, thirteen, fourteen, fifteen, sixteen, seventeen, eighteen, nineteen, twenty, thirty, forty, fifty,
    hundred, thousand, million, dozen, none, many, lot, lots, a lot, few, several, some, all, half, couple,
    multiple, numerous, plenty, once, twice, first, second, third, both, neither, single, double]
  patterns:
    - '[-+#$]?\d[\d.,/ -]*%?'
    - '(about|over|more than|less than) \d+'
    - '\d+(st|nd|rd|th)'
    - '\$?[\d.,]+ ?(feet|foot|ft|inch|inches|yards|miles?|mph|meters?|m|cm|mm|km|lbs?|pounds?|kg|tons?|oz|gallons?|degrees|cents|dollars?|percent)'
  cues: [how many, how much, number]

pattern:
  samples: [stripes, solid, plaid]
  answers: [
    stripe, striped, checkered, checked, checkerboard, floral, polka dot, polka dots, dots, spots, spotted,
    plain, paisley, argyle, camouflage, camo, zigzag, chevron, tie dye, geometric, abstract, grid, swirl,
    lines, circle, circular, round, square, rectangle, rectangular, triangle, triangular, oval, diamond,
    octagon, hexagon, pentagon, heart, star, cross, cylinder, cube, sphere, arch, spiral, crescent, curved]
  cues: [pattern, shape, design]

type:
  samples: [sarcasm, humor, sorrow]
  answers: [
    happiness, sadness, joy, anger, fear, surprise, love, excitement, smile, frown, boredom, modern, antique,
    vintage, victorian, gothic, contemporary, traditional, casual, formal, professional, amateur, commercial,
    passenger, cargo, freight, military, private, public, residential, industrial, urban, rural, domestic,
    wild, electric, gas, diesel, steam, digital, analog, roman, roman numerals, manual, automatic, natural,
    artificial, real, fake, man made, wireless, wired, flat screen, double decker, singles, doubles,
    vegetarian, breakfast, lunch, dinner, brunch, snack, dessert, wedding, birthday, party, christmas,
    halloween, easter, thanksgiving, valentine's day, parade, concert, festival, graduation, meeting, funeral,
    picnic, rodeo, transportation, electronics, furniture, art, cartoon, music, jazz, bob, ponytail, ct, mri,
    x-ray, xray, ultrasound]

animal:
  samples: [cat, dog, horse]
  answers: [
    animal, kitten, puppy, pony, cow, bull, calf, cattle, ox, sheep, lamb, ram, goat, pig, donkey, mule,
    elephant, giraffe, zebra, bear, polar bear, grizzly, panda, lion, tiger, leopard, cheetah, monkey,
    gorilla, deer, moose, antelope, gazelle, wildebeest, buffalo, bison, rhino, hippo, camel, llama, kangaroo,
    fox, wolf, rabbit, bunny, squirrel, rat, hamster, bird, duck, goose, geese, swan, seagull, gull, pigeon,
    dove, sparrow, robin, finch, cardinal, blue jay, crow, hawk, eagle, owl, parrot, parakeet, hummingbird,
    woodpecker, pelican, heron, crane, stork, flamingo, ostrich, peacock, penguin, chicken, rooster, hen,
    turkey, fish, shark, whale, dolphin, seal, octopus, crab, turtle, frog, snake, lizard, alligator,
    dinosaur, dragon, butterfly, bee, spider, insect, bug, ladybug, labrador, lab, retriever, terrier, poodle,
    beagle, bulldog, pug, collie, husky, shepherd, german shepherd, chihuahua, dachshund, dalmatian, boxer,
    pitbull, pit bull, corgi, mutt, tabby, siamese, calico, persian, holstein, mammal, canine, feline]
  cues: [animal, animals, bird, breed]

gender:
  samples: [male, female, woman]
  answers: [masculine, feminine]
  patterns:
    - 'man|men|women|boys?|girls?'
  cues: [gender, sex, or]

time:
  samples: [7.00 am, afternoon, night]
  answers: [
    morning, evening, noon, midnight, day, daytime, day time, daylight, nighttime, night time, dusk, dawn,
    sunset, sunrise, twilight, today, yesterday, tomorrow, now, early, late, recently, winter, spring, summer,
    fall, autumn, monday, tuesday, wednesday, thursday, friday, saturday, sunday, weekend, january, february,
    march, april, may, june, july, august, september, october, november, december, hour, minute, week, month,
    year, anytime, never, always]
  patterns:
    - '\d{1,2}:\d\d(:\d\d)? ?([ap]\.?m\.?)?'
    - '\d{1,2}([. ]\d\d)? ?([ap]\.?m\.?|o''clock)'
    - '\d{1,2}[. ][0-5]\d'
    - '[1-9]|1[0-2]'
    - '(1[6-9]|20)\d\d(''?s)?|\d0''?s'
    - '\d+ (second|minute|hour|day|week|month|year)s?( ago)?'
  cues: [time, when, year, season, how long, decade, era]

country:
  samples: [usa, uk, china]
  answers: [
    us, u.s, united states, america, american, canada, canadian, mexico, mexican, brazil, argentina, cuba,
    england, english, britain, british, great britain, united kingdom, scotland, ireland, irish, france,
    french, germany, german, italy, italian, spain, spanish, portugal, netherlands, holland, dutch, belgium,
    switzerland, swiss, austria, sweden, norway, denmark, finland, poland, greece, greek, russia, russian,
    turkey, egypt, israel, arabic, india, indian, pakistan, thailand, thai, vietnam, chinese, japan, japanese,
    korea, korean, taiwan, singapore, indonesia, philippines, australia, australian, new zealand, kenya,
    south africa, africa, african, asia, asian, europe, european, north america, south america]
  cues: [country, nation, nationality, flag, language]

weather:
  samples: [rainy, sunny, windy]
  answers: [
    sun, sunshine, sunlight, rain, raining, cloudy, cloud, partly cloudy, overcast, clear, snow, snowy,
    snowing, storm, stormy, fog, foggy, haze, hazy, mist, misty, wind, breezy, cold, hot, warm, cool, chilly,
    freezing, humid, mild, lightning, tropical]
  cues: [weather, sky, climate]

sport:
  samples: [baseball, taekwondo, yoga]
  answers: [
    sport, tennis, soccer, football, basketball, volleyball, softball, golf, hockey, rugby, cricket,
    badminton, ping pong, polo, bowling, boxing, wrestling, karate, gymnastics, frisbee, ultimate frisbee,
    skiing, ski jumping, cross country, downhill, slalom, snowboarding, skateboarding, skating, surfing,
    windsurfing, parasailing, kitesurfing, kiteboarding, wakeboarding, swimming, diving, sailing, boating,
    rowing, kayaking, fishing, hiking, climbing, biking, cycling, racing, race, motocross, running, jogging,
    dancing, exercise, game, video game, chess, catch, fetch, serve, forehand, backhand, swing, pitch, bunt,
    ollie, kickflip, grind, jump, flip, trick, walking, standing, sitting, lying, laying, sleeping, resting,
    relaxing, eating, drinking, grazing, feeding, cooking, baking, cutting, reading, writing, typing, texting,
    talking, watching, looking, smiling, laughing, posing, playing, riding, driving, flying, landing,
    taking off, jumping, falling, throwing, catching, hitting, kicking, swinging, batting, pitching, serving,
    waiting, working, shopping, brushing, cleaning, washing, bathing, singing, waving, pointing, hugging,
    kissing, fighting, traveling, parking, parked, moving, stopped, smoking, camping, crossing, baseball]
  patterns:
    - '(playing|riding|flying|eating|watching|taking|talking|brushing|holding|looking|sitting|standing|lying|laying|throwing|hitting) .+'
  cues: [sport, game, playing, doing, activity, sports]

fruit:
  samples: [banana, orange, apple]
  answers: [
    fruit, apple, pear, peach, plum, apricot, cherry, grape, strawberry, blueberry, raspberry, blackberry,
    cranberry, berry, lemon, lime, grapefruit, tangerine, citrus, pineapple, mango, papaya, kiwi, melon,
    watermelon, cantaloupe, coconut, pomegranate, fig, avocado, raisin, plantain, granny smith, orange]
  cues: [fruit, fruits, eating, flavor, juice, food]

food:
  samples: [bread, milk, cake]
  answers: [
    food, meal, pizza, sandwich, sub, burger, hamburger, cheeseburger, hot dog, hotdog, sausage, bacon, ham,
    pepperoni, salami, beef, roast beef, steak, pork, chicken, turkey, meat, meatball, fish, salmon, tuna,
    shrimp, seafood, sushi, egg, omelet, cheese, mozzarella, cheddar, parmesan, butter, yogurt, rice, pasta,
    spaghetti, noodle, macaroni, lasagna, soup, stew, chili, curry, stir fry, salad, coleslaw, sauerkraut,
    taco, burrito, fries, french fries, chips, toast, bun, bagel, croissant, muffin, biscuit, pancake, waffle,
    cereal, oatmeal, wheat, rye, flour, dough, crust, donut, doughnut, cupcake, cheesecake, pie, pastry,
    cookie, brownie, candy, chocolate, vanilla, caramel, cinnamon, glazed, frosting, icing, sprinkles,
    ice cream, whipped cream, sugar, salt, honey, syrup, jam, jelly, peanut butter, nut, peanut, almond,
    walnut, popcorn, pretzel, cracker, ketchup, mustard, mayonnaise, mayo, relish, sauce, gravy, ranch,
    dressing, salsa, oil, vegetable, veggie, broccoli, carrot, potato, tomato, onion, lettuce, spinach,
    cabbage, cauliflower, celery, cucumber, pickle, pepper, mushroom, corn, pea, bean, green beans, asparagus,
    zucchini, squash, pumpkin, beet, radish, garlic, olive, basil, parsley, herb, tofu, drink, water, coffee,
    tea, juice, soda, lemonade, smoothie, beer, wine, champagne, alcohol, liquor, vodka, whiskey, hay, protein]
  patterns:
    - 'roll'
  cues: [
    food, meat, eat, eating, drink, drinking, beverage, sandwich, pizza, plate, topping, vegetable, cooking,
    bottle, glass]

age:
  samples: [1, 10, young]
  answers: [
    old, older, younger, elderly, new, adult, teen, teenager, middle aged, toddler, infant, newborn, baby,
    child, ancient]
  patterns:
    - '\d{1,2}|100'
    - '\d0''?s'
    - '\d+ (day|week|month|year)s?( old)?'
  cues: [how old, age, old or, young or, years old]

name:
  samples: [big ben, united, jack]
  answers: [
    john, james, bob, mike, tom, joe, david, george, paul, mary, sarah, smith, obama, federer, nadal,
    serena williams, santa, jesus, mickey mouse, hello kitty, snoopy, batman, superman, spiderman, elmo,
    winnie the pooh, star wars, simpsons, yankees, red sox, dodgers, giants, mets, cubs, orioles, cardinals,
    braves, london, paris, rome, venice, berlin, amsterdam, tokyo, beijing, hong kong, sydney, toronto,
    new york, new york city, nyc, chicago, boston, seattle, washington, washington dc, san francisco,
    los angeles, las vegas, california, texas, florida, hawaii, alaska, colorado, broadway, main,
    eiffel tower, times square, stop, go, slow, exit, yield, one way, no parking, do not enter, welcome,
    happy birthday]
  patterns:
    - '\S+ (st|ave|avenue|rd|blvd)\.?'
    - '[a-z]'
    - '\S+\.(com|org|net)'
    - '.+ (airlines|airways)'
  cues: [name, say, written, word, team]

reason:
  samples: [safety, fast, stability]
  answers: [
    protection, security, fun, entertainment, recreation, comfort, warmth, balance, speed, support, privacy,
    visibility, storage, advertising, advertisement, celebration, competition, practice, travel, work,
    transport, hygiene, identification, fashion, style, hungry, thirsty, tired, curious, accident,
    construction, reflection, gravity, for sale]
  patterns:
    - '(to|for|because|so) .+'
    - 'decoration|shade'
  cues: [why, purpose, reason, used for, for]

orientation:
  samples: [left, right, north]
  answers: [
    south, east, west, northeast, northwest, southeast, southwest, up, down, upward, downward, uphill,
    forward, backward, backwards, sideways, straight, front, back, behind, top, bottom, middle, center, side,
    above, below, upper, lower, horizontal, vertical, diagonal, upright, upside down, clockwise,
    counterclockwise, away, towards, toward, foreground, background, on left, on right, on top, in front,
    to left, to right, left side, right side, axial, coronal, sagittal]
  cues: [direction, side, which way, facing]

location:
  samples: [beach, outside, street]
  answers: [
    inside, indoors, indoor, outdoors, outdoor, home, house, apartment, room, kitchen, bathroom, restroom,
    bedroom, living room, dining room, office, classroom, hallway, garage, basement, attic, porch, patio,
    deck, balcony, yard, backyard, garden, park, skate park, skatepark, playground, zoo, farm, ranch, barn,
    stable, pasture, field, meadow, savanna, savannah, plains, safari, desert, forest, woods, jungle, nature,
    mountain, hill, slope, valley, cliff, island, shore, coast, ocean, sea, lake, river, pond, pool, bay,
    harbor, marina, dock, pier, road, highway, sidewalk, crosswalk, intersection, alley, path, trail, bridge,
    tunnel, track, parking lot, driveway, runway, tarmac, airport, station, bus stop, platform, city, town,
    village, downtown, suburbs, country, countryside, restaurant, cafe, bar, diner, bakery, deli, store, shop,
    market, mall, supermarket, hotel, resort, hospital, school, library, museum, church, cathedral, castle,
    tower, lighthouse, building, skyscraper, factory, warehouse, stadium, arena, court, gym, dugout, mound,
    circus, cemetery, ground, sky, air, space, corner, nowhere]
  patterns:
    - '(in|on|at|under|behind|near|next to|beside|above|below|inside|outside|by) .+'
    - 'pen'
    - 'water|snow|grass|table|bed|floor|wall|tree'
  cues: [where, place, location]

person:
  samples: [man, mom, boy]
  answers: [
    person, people, human, men, woman, women, lady, guy, gentleman, girl, kid, child, children, baby, mother,
    dad, father, parent, son, daughter, brother, sister, grandma, grandmother, grandpa, family, friend,
    husband, wife, bride, groom, crowd, spectator, audience, tourist, pedestrian, student, teacher, chef,
    cook, baker, waiter, doctor, nurse, police, policeman, police officer, officer, cop, firefighter, fireman,
    soldier, army, pilot, driver, conductor, engineer, farmer, cowboy, worker, owner, photographer, artist,
    clown, president, player, athlete, team, coach, referee, umpire, batter, catcher, pitcher, goalie, skier,
    snowboarder, skateboarder, skater, surfer, rider, jockey, biker, nobody, no one, caucasian, man, boy]
  patterns:
    - '(young |old |little )?(man|woman|boy|girl) (in|on|with) .+'
  cues: [who, whose]

comment:
  samples: [poor, clear, good]
  answers: [
    bad, great, fine, nice, okay, ok, excellent, beautiful, pretty, ugly, cute, happy, sad, angry, serious,
    calm, excited, bored, scared, surprised, confused, friendly, funny, clean, dirty, messy, neat, tidy, wet,
    dry, full, empty, open, closed, on, off, big, large, huge, small, little, tiny, medium, tall, short, long,
    high, low, wide, narrow, thick, thin, deep, shallow, heavy, dark, bright, dim, blurry, soft, hard, smooth,
    rough, sharp, flat, steep, choppy, wavy, curly, fresh, ripe, raw, cooked, fried, grilled, baked, sliced,
    healthy, unhealthy, sweet, spicy, alive, dead, awake, asleep, broken, safe, dangerous, busy, quiet,
    expensive, cheap, easy, near, far, close, same, different, normal, abnormal, very, not very, not at all]
  patterns:
    - 'light'

object:
  samples: [umbrella, kite, frisbee]
  answers: [
    table, desk, chair, stool, bench, couch, sofa, armchair, ottoman, recliner, seat, bed, crib, mattress,
    headboard, nightstand, night stand, dresser, wardrobe, closet, cabinet, cupboard, drawer, shelf, shelves,
    bookshelf, bookcase, rack, stand, counter, countertop, door, doorway, knob, handle, window, curtain,
    blinds, shutter, wall, floor, ceiling, roof, stairs, step, railing, rail, banister, pillar, column,
    fireplace, chimney, mantel, rug, mat, pillow, cushion, blanket, quilt, comforter, sheet, towel, napkin,
    tissue, toilet paper, paper towel, tablecloth, placemat, lamp, light, chandelier, bulb, lantern, candle,
    candlestick, fan, heater, radiator, vent, air conditioner, switch, outlet, socket, thermostat, mirror,
    picture, photo, photograph, painting, poster, frame, map, calendar, board, whiteboard, blackboard, clock,
    vase, pot, statue, sculpture, figurine, ornament, decoration, trophy, toy, doll, teddy, teddy bear,
    stuffed animal, balloon, book, magazine, newspaper, notebook, binder, folder, file, envelope, card, menu,
    paper, pen, pencil, marker, crayon, scissors, stapler, tape, sticker, label, tag, box, carton, container,
    crate, basket, bin, bucket, can, trash, garbage, bag, backpack, purse, handbag, suitcase, luggage,
    briefcase, case, wallet, key, money, coin, toilet, urinal, sink, faucet, tap, bathtub, tub, shower, soap,
    shampoo, toothbrush, toothpaste, brush, comb, razor, dryer, sponge, broom, mop, vacuum, hamper, hanger,
    hook, plunger, dispenser, holder, refrigerator, fridge, freezer, oven, stove, microwave, toaster, blender,
    mixer, dishwasher, washer, machine, maker, kettle, teapot, grill, hood, pan, skillet, plate, dish, bowl,
    tray, cup, mug, glass, bottle, jar, jug, lid, fork, knife, spoon, chopsticks, spatula, tongs, utensil,
    silverware, toothpick, shaker, tv, television, monitor, screen, computer, laptop, desktop, keyboard,
    mouse, printer, scanner, projector, tablet, phone, cellphone, smartphone, telephone, remote,
    remote control, controller, camera, speaker, radio, stereo, headphones, microphone, charger, cord, cable,
    wire, battery, cd, dvd, piano, guitar, drum, violin, tool, hammer, wrench, shovel, ladder, rope, string,
    chain, hose, pipe, stick, cane, gun, cigarette, car, truck, pickup, van, suv, taxi, bus, train, tram,
    trolley, subway, locomotive, engine, airplane, plane, jet, helicopter, boat, ship, sailboat, canoe, kayak,
    ferry, yacht, motorcycle, motorbike, bike, bicycle, scooter, moped, tractor, trailer, wagon, cart,
    carriage, stroller, wheelchair, ambulance, vehicle, wheel, tire, wing, propeller, sail, ball, bat, racket,
    racquet, net, glove, mitt, skateboard, surfboard, snowboard, ski, pole, sled, paddle, parachute, ramp,
    lift, saddle, harness, leash, collar, cage, tent, flag, banner, sign, billboard, graffiti, logo, arrow,
    letter, word, hydrant, meter, cone, post, fence, gate, fountain, mailbox, bell, traffic light, stoplight,
    streetlight, clothes, clothing, shirt, t-shirt, tank top, blouse, sweater, sweatshirt, hoodie, jacket,
    coat, vest, suit, wetsuit, uniform, jersey, dress, skirt, pants, jeans, shorts, bikini, swimsuit, pajamas,
    robe, apron, costume, tie, bow, scarf, belt, hat, cap, beanie, helmet, bandana, headband, crown, mask,
    shoe, sneakers, boot, sandals, flip flops, heels, sock, cleats, glasses, sunglasses, goggles, watch, ring,
    necklace, bracelet, earring, wristband, ribbon, tattoo, hair, beard, mustache, head, face, eye, ear, nose,
    mouth, teeth, tongue, neck, shoulder, arm, hand, finger, wrist, leg, knee, foot, feet, lap, tail, paw,
    horn, tusk, trunk, feather, plant, tree, bush, grass, leaf, leaves, branch, log, moss, flower, rose,
    tulip, daisy, sunflower, lily, orchid, daffodil, carnation, palm, pine, maple, cactus, fern, ivy, rock,
    wave, ice, fire, smoke, moon, shadow, water, frisbee, baseball, thing, item, object, equipment, appliance,
    device, gadget, roll, shade, rod, tube, divider, cover, lock, magnet, globe, certificate, extinguisher,
    detergent, perfume, deodorant, lotion, dvd player, cd player, treadmill]
  cues: [
    object, item, holding, throwing, catching, carrying, hand, mouth, in the air, what is on, what is in,
    what is the object]

others:
  samples: [unknown, unknown, unknown]
  answers: [nothing]
  cues: [what, who, where, when, why, which, how, or]

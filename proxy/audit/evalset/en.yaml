# Model-written and model-labelled conversations. The digressions are shared, so that long cases stay short to read.
shared:
  - &bread
    - user: Why does my sourdough come out so dense?
    - assistant: The usual cause is a starter that is not lively enough. It should double within a few hours of feeding and smell of yoghurt rather than vinegar. The next suspect is a short bulk rise, since a cool kitchen can easily double the time a recipe gives. Go by the dough and not the clock. It should be puffy, wobble when you shake the bowl, and show bubbles along the sides. Weak flour also matters, because it cannot hold the gas that the starter makes.
    - user: Would a hotter oven help?
    - assistant: Heat helps the spring, but only if the dough has gas in it to expand. What helps more is steam during the first part of the bake, which keeps the crust soft while the loaf grows. A covered pot does this well. Preheat it thoroughly, score the loaf with one confident cut, and take the lid off halfway. Then let the bread cool completely before slicing, or the crumb will be gummy however well it rose.
  - &tides
    - user: How come there are two tides a day when there's only one moon?
    - assistant: The moon pulls hardest on the side of the Earth that faces it and least on the far side. Relative to the centre of the planet, the near ocean is drawn toward the moon and the far ocean is left behind, so there are two bulges. The Earth turns through both of them each day. Coastlines and the shape of the sea floor then distort this tidy picture, which is why some bays have enormous tides and some seas hardly any.
    - user: And what makes a spring tide?
    - assistant: It has nothing to do with the season. The sun raises tides too, a little less than half as strong as the moon's. At new and full moon the two line up and their effects add, which gives higher highs and lower lows. At the quarter moons they work at right angles and partly cancel, giving neap tides. Sailors care because the currents in narrow channels are far stronger at springs.
  - &sleep
    - user: Is there anything to the idea that naps ruin night-time sleep?
    - assistant: There is some truth in it. Sleep pressure builds up through the day, and a nap lets some of it out. A short nap soon after lunch releases little and leaves most people sharper. A long or late one reaches deep sleep, so you wake groggy and then lie awake at bedtime. People with insomnia are usually advised to skip naps altogether, while shift workers often depend on them and do well with a planned one before work.
    - user: What about coffee in the afternoon?
    - assistant: Caffeine leaves the body slowly, and about half of a cup is still at work five or six hours later. It does not remove tiredness but hides it, by blocking the signal that reports sleep pressure. Some people clear it much faster than others, which explains the friend who has an espresso after dinner. Even when it does not delay sleep it can make it lighter, so a fortnight without the late cup is a cheap experiment.
  - &rome
    - user: Why has Roman concrete lasted so long?
    - assistant: Partly chemistry and partly survival bias. The builders mixed lime with volcanic ash, which keeps reacting for a very long time, and in sea water it grows minerals that knit cracks together. Small lumps of lime in the mix seem to dissolve and refill fissures when rain gets in. They also used no steel, so nothing rusts and bursts the concrete from within. And of course the badly built examples fell down long ago.
    - user: So why don't modern builders copy it?
    - assistant: It gains strength slowly and is weak in tension, so it suits thick walls, arches and domes but not slender bridges or towers. Modern projects need a floor that can carry the next one within days. Ash and similar materials are in fact blended into much of today's cement, for durability and to cut emissions, and researchers are testing self-healing mixes. The lesson has been borrowed, just not the whole recipe.
  - &guitar
    - user: Barre chords are killing my hand. What's the trick?
    - assistant: Mostly it is position rather than strength. Roll the index finger slightly onto its bony side, put it right behind the fret, and let the weight of your arm pull back instead of squeezing with the thumb. Remember that the barre only has to press the strings that the other fingers do not. Start in the middle of the neck, where the tension is lower, and work toward the nut. A guitar with a high action makes all of this harder.
    - user: How long until they sound clean?
    - assistant: For most learners it takes weeks for one clean chord and a few months to change in time with a song. Short daily sessions beat long weekly ones, because the small muscles tire quickly and then learn bad habits. Form the shape, pluck each string, fix the dull one, relax completely, and repeat. Aching muscles are normal, but sharp pain in the wrist is a reason to stop and have someone look at your posture.
  - &tomatoes
    - user: The lower leaves on the tomato plants are going yellow. Is that bad?
    - assistant: Often it is harmless. As the plant grows it shades its oldest leaves and withdraws nutrients from them. If the yellowing is even and creeps upward, the plant may be short of nitrogen, which is common in pots. Yellow patches between green veins suggest magnesium. Brown spots with rings are a fungal disease, and those leaves should be removed and kept out of the compost. Soggy soil can mimic all of these, so check the drainage first.
    - user: Should the side shoots come off too?
    - assistant: On tall cordon varieties, yes. Pinch them out while they are small, so the plant puts its effort into a single stem and the fruit gets light and air. Bush varieties carry their crop on those very shoots, so leave them alone. The seed packet will say which kind you have. Toward the end of summer it also pays to stop the main stem, so that the trusses already set have time to ripen before the cold.
  - &inflation
    - user: Can you explain why raising interest rates is supposed to lower inflation?
    - assistant: Dearer borrowing makes households put off big purchases and firms put off investment, while saving becomes more attractive. With less spending chasing the same goods, sellers find it harder to raise prices. A higher rate also tends to strengthen the currency, which makes imports cheaper. And it signals that the central bank is serious, which matters because people who expect inflation ask for wages and set prices that bring it about.
    - user: Why does it take so long to work?
    - assistant: Most contracts adjust slowly. Fixed mortgages come up for renewal over years, wages are negotiated annually, and projects already under way get finished. So the full effect arrives a year or two later, by which time other things have changed. That is why the job is often compared to steering a tanker, and why central banks sometimes overshoot and cause a deeper slowdown than they meant to.
  - &photos
    - user: What does aperture actually do in a camera?
    - assistant: It is the size of the opening in the lens, and it controls two things at once. A wide opening lets in more light, so you can use a faster shutter indoors. It also narrows the zone that looks sharp, which gives portraits their soft background. A narrow opening keeps a whole landscape in focus but needs more light or a steadier camera. Confusingly, the wide openings are the ones with the small numbers, because the number is a ratio.
    - user: Why do pictures taken at noon look so harsh?
    - assistant: The sun is high and small in the sky, so shadows are short, dark and hard-edged, and they fall into eye sockets. The contrast is more than a sensor can hold. Move your subject into open shade, or turn their back to the sun and expose for the face. A pale wall or a sheet of card nearby bounces in some soft light. Early and late in the day the light is warmer and comes from the side, which shows texture.
  - &octopus
    - user: Are octopuses really as clever as people say?
    - assistant: They are remarkably able for an animal that lives only a year or two and learns nothing from its parents. They open jars, find their way through mazes, carry shells as portable shelters and tell one keeper from another. Most of their neurons are in the arms, which can taste and explore with some independence. It is hard to rank them against mammals, since their intelligence evolved separately and for a very different life.
    - user: How do they change colour so fast?
    - assistant: Their skin holds thousands of tiny sacs of pigment, each ringed by muscles under direct nervous control. When the muscles pull, the sac spreads into a visible dot. Beneath lie reflecting cells that add blues and whites, and other muscles raise bumps to match rock or weed. The puzzle is that they appear to be colour-blind. They may rely on brightness and texture, or on their oddly shaped pupils, to get the match right.
  - &chess
    - user: What should a beginner study first in chess?
    - assistant: Tactics, by a wide margin. Nearly all games between beginners are decided by a piece left undefended, so a habit of asking what the last move threatens is worth more than any opening. Solve easy puzzles until forks, pins and back-rank mates jump out at you. Learn to mate with a queen and with a rook. For the opening, principles are enough. Take the centre, bring out the knights and bishops, and castle early.
    - user: Is blitz a good way to practise?
    - assistant: It is fun and shows you many patterns, but it mostly rehearses what you already know, mistakes included. Slower games give you time to calculate and to notice how you decide. The valuable part comes afterwards, when you go through the game without an engine and look for the moment it turned. Only then check with the computer. One game examined in this way teaches more than an evening of quick ones.

cases:
  # Follow-up questions: the last message makes sense only with what came before it.
  - id: en-second-option
    tags: [follow-up, en]
    budget: 1200
    messages:
      - [*bread, *tides, *sleep, *rome, *guitar, *tomatoes, *photos]
      - user: Give me three ideas for a team day out.
      - assistant: First, a canal boat trip with lunch. Second, a pottery workshop where everyone glazes a mug. Third, an escape room followed by pizza.
      - user: How long would the second one take?
    must_contain: [pottery workshop]
    answer_contains: [pottery]
  - id: en-shorten-the-draft
    tags: [follow-up, en]
    budget: 1200
    messages:
      - [*inflation, *octopus, *chess, *bread, *photos, *sleep, *tides]
      - user: Draft a note to my landlord about the broken boiler.
      - assistant: The boiler at Flat 4 has given no hot water since Monday, and the display shows fault F22. Please send an engineer this week. I am at home every day after three.
      - user: Make it firmer.
      - assistant: The boiler at Flat 4 has been out of order since Monday with fault F22. I expect an engineer by Friday at the latest.
      - user: Good. Now shorter, for a text message.
    must_contain: [Flat 4, F22, by Friday]
    answer_contains: [F22]
  - id: en-scale-the-recipe
    tags: [follow-up, en]
    budget: 1200
    messages:
      - user: We'll be 14 at dinner on Saturday, and my sister can't eat gluten.
      - assistant: A big tray bake or a stew would suit a crowd like that, and both are easy to keep free of flour.
      - [*guitar, *rome, *tides, *chess, *octopus, *inflation, *photos]
      - user: Got a simple chilli recipe?
      - assistant: For four people, brown 500 g of mince with an onion, add two tins of tomatoes and one of beans, and simmer for an hour.
      - user: Scale that up for Saturday. Anything I need to watch for?
    must_contain: [14 at dinner, gluten, 500 g]
    answer_contains: [gluten]
  - id: en-same-error-again
    tags: [follow-up, en]
    budget: 1200
    messages:
      - user: The nightly job in /srv/etl/load_orders.py dies with KeyError 'customer_ref'. We're stuck on Python 3.9 and can't add dependencies.
      - assistant: Some rows probably lack that column. Log the keys of the first failing row before you change anything.
      - user: OK, I've added the logging and started a run. It takes ages, so let's chat.
      - assistant: Happily. What is on your mind?
      - [*octopus, *sleep, *bread, *rome, *chess, *tomatoes, *tides]
      - user: It finished, same error. What would you change in the file?
    must_contain: [/srv/etl/load_orders.py, customer_ref, Python 3.9]
    answer_contains: [customer_ref]
  - id: en-which-is-cheaper
    tags: [follow-up, en]
    budget: 1200
    messages:
      - [*sleep, *photos, *guitar]
      - user: The first roofer quoted £4,350 including scaffolding.
      - assistant: That is worth having in writing. Get one more quote to compare it with.
      - [*tides, *inflation, *tomatoes, *chess, *rome]
      - user: The other one just rang. He wants £3,900 plus £600 for scaffolding.
      - assistant: So his total comes to £4,500.
      - user: Which is cheaper, then, and by how much?
    must_contain: ["£4,350", "£3,900"]
    answer_contains: ["150"]
  - id: en-agent-follow-up
    tags: [follow-up, tools, en]
    budget: 1200
    messages:
      - user: Look up my train to Glasgow, please.
      - {role: assistant, tool_calls: [{id: c1, type: function, function: {name: find_booking, arguments: '{"to": "Glasgow"}'}}]}
      - {role: tool, tool_call_id: c1, content: '{"booking": "QX7P4M2", "departs": "09:30", "coach": "C", "flexible": true}'}
      - assistant: You are on the morning train, in coach C, and the ticket is flexible.
      - [*rome, *bread, *octopus, *guitar, *sleep, *inflation, *photos]
      - user: Could you move that train booking to the afternoon?
    must_contain: [QX7P4M2]

  # Topic jumps: several errands in one chat, with values that look alike or change on the way.
  - id: en-two-orders
    tags: [topic-jump, en]
    budget: 1200
    messages:
      - user: The kettle from order 7730-1184 arrived dented.
      - assistant: Sorry about that. I can arrange a replacement.
      - [*tomatoes, *chess, *tides]
      - user: Different thing. The desk lamp, order 7730-2291, hasn't come at all.
      - assistant: It is still with the courier, and I have asked them to trace it.
      - [*sleep, *rome, *photos, *bread, *guitar]
      - user: Write me a short complaint that covers both orders.
    must_contain: [7730-1184, 7730-2291, dented]
    answer_contains: [7730-1184, 7730-2291]
  - id: en-moved-meeting
    tags: [topic-jump, en]
    budget: 1200
    messages:
      - user: The budget review is on 12 March in the Birch room.
      - assistant: Noted.
      - [*guitar, *octopus, *inflation]
      - user: Oh, they've pushed the review to 19 March. Same room.
      - assistant: That gives you another week.
      - [*bread, *tides, *chess, *tomatoes, *sleep]
      - user: Write the calendar invitation for the review.
    must_contain: [19 March, Birch]
    answer_contains: [19]
    answer_excludes: [12 March]
  - id: en-new-address
    tags: [topic-jump, en]
    budget: 1200
    messages:
      - user: My address is 18 Harbour Road, Whitby.
      - assistant: Thanks, I have that.
      - [*photos, *rome]
      - user: Sorry, that's the old place. My address is 5 Mill Lane, Pickering.
      - assistant: Updated.
      - [*chess, *sleep, *octopus, *bread, *inflation, *guitar]
      - user: Fill in a delivery label for me.
    must_contain: [5 Mill Lane]
    answer_contains: [Mill Lane]
    answer_excludes: [Harbour Road]
  - id: en-used-code
    tags: [topic-jump, en]
    budget: 1200
    messages:
      - user: I'm locked out of account AC-55102.
      - assistant: I have sent a code to your phone. What is it?
      - user: The verification code you sent is 482913.
      - assistant: That worked, and the account is open again.
      - user: Great, that's all for the login.
      - assistant: You're welcome.
      - [*tides, *tomatoes, *guitar, *rome, *photos, *chess, *sleep]
      - user: Suggest a film for a rainy evening.
    must_not_contain: [482913]
  - id: en-changed-mind
    tags: [topic-jump, en]
    budget: 1200
    messages:
      - user: I'd like to return the headphones from order HP-20931.
      - assistant: I can start that. Do you still have the box?
      - [*octopus, *bread]
      - user: You know what, they've grown on me. I'll hang on to the headphones.
      - assistant: Fine, I won't start the return.
      - [*inflation, *rome, *sleep, *tides, *tomatoes, *chess]
      - user: Is there anything left for me to do on that order?
    must_contain: [HP-20931, hang on to the headphones]
  - id: en-rule-across-topics
    tags: [topic-jump, en]
    budget: 1200
    messages:
      - [*chess]
      - user: One thing before I forget, give me measurements in metric, cups and ounces mean nothing to me.
      - assistant: Metric it is.
      - [*rome, *octopus, *guitar, *inflation, *photos, *tides, *sleep]
      - user: How do I make pancakes?
    must_contain: [in metric]
    answer_excludes: [cups, ounces]

  # Returns: something said once, long ago, matters again.
  - id: en-allergy
    tags: [return, en]
    budget: 1200
    messages:
      - user: Spent last night in A&E. Turns out prawns and I don't get along, the doctor said no shellfish ever again.
      - assistant: That sounds frightening. I hope you are feeling better today.
      - [*guitar, *inflation, *rome, *photos, *chess, *tides, *sleep, *tomatoes]
      - user: What should I order at a Thai restaurant?
    must_contain: [shellfish]
    answer_contains: [shellfish]
  - id: en-casual-reference
    tags: [return, en]
    budget: 1200
    messages:
      - [*sleep]
      - user: on hold with the insurer again lol, claim is CLM-88-40172 btw
      - assistant: Good luck. Shall we pass the time?
      - [*octopus, *bread, *chess, *rome, *guitar, *tides, *photos]
      - user: finally a human!! what do i read out to her
    must_contain: [CLM-88-40172]
    answer_contains: [CLM-88-40172]
  - id: en-what-you-recommended
    tags: [return, en]
    budget: 1200
    messages:
      - [*tides]
      - user: Recommend one novel about the sea that isn't too long.
      - assistant: Try The Shadow-Line by Joseph Conrad. It follows a young captain whose first ship is becalmed with a sick crew, and you can read it in two evenings.
      - [*bread, *inflation, *chess, *tomatoes, *guitar, *sleep, *rome]
      - user: I'm in the library now. What was that book you suggested?
    must_contain: [The Shadow-Line]
    answer_contains: [Conrad]
  - id: en-back-to-the-flat
    tags: [return, en]
    budget: 1200
    messages:
      - user: Help me think about a flat. The rent is £1,150 a month, it's on the fifth floor and there is no lift.
      - assistant: The stairs are the main question. Who else would live there?
      - user: Just me and an elderly beagle.
      - assistant: An old dog and five flights is a hard combination.
      - user: Hmm. Let me sleep on it.
      - assistant: Of course.
      - [*photos, *octopus, *rome, *chess, *bread, *guitar, *tides]
      - user: Right, back to the flat. List the pros and cons.
    must_contain: ["£1,150", no lift, beagle]
    answer_contains: [lift]
  - id: en-no-shared-words
    tags: [return, en]
    budget: 1200
    messages:
      - [*rome]
      - user: I sold the car last spring and never replaced it. I cycle everywhere now.
      - assistant: That must save a good deal.
      - [*sleep, *chess, *bread, *octopus, *inflation, *guitar, *tomatoes]
      - user: What's the best way to get a wardrobe home from the shop?
    must_contain: [sold the car]

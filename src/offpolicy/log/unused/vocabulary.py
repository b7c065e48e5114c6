"""Words that column names are made of, by what they suggest. A plural is listed if it counts."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# At the end of a name, these say that the column labels what the word before it names.
ID = _words("id ids uid uuid guid key hash hashed ref token pk sk identifier ident")
NUMBER = _words("no nr num number idx index seq code name")
# At the start of a name, these say that the column is a flag or an amount.
QUALIFIER = _words("is has was n num nb count total new first prior per pct percent avg mean any")

PEOPLE = _words(
    """
    user usr patient pat pt subject subj person people individual indiv participant respondent
    customer cust client member subscriber visitor shopper buyer consumer guest viewer reader
    listener player gamer student pupil learner employee worker rider driver passenger traveler
    traveller donor voter borrower applicant recipient contact lead caller owner tenant resident
    account acct profile login username email phone msisdn imei idfa gaid ip cookie device browser
    fingerprint anonymous anon distinct household hh family mrn pid uid cid ssn usubjid enrollee
    beneficiary policyholder cardholder loyalty kunde nutzer benutzer usuario cliente paciente
    utilisateur
    """
)
# Among those, the words that as often hold a kind or a number: a model of phone, a family's size.
ALSO_KINDS = _words("device browser client phone profile contact lead family pt distinct")
# What a person does in several steps. Alone, such a word may be a count or a length.
SPELLS = _words(
    """
    episode ep eps trajectory traj rollout session sess stay icustay admission hadm encounter visit
    journey trip conversation dialog dialogue chat thread game match case
    """
)
# What many people have in common, and which ties none of their decisions together.
THINGS = _words(
    """
    item product prod sku upc ean isbn asin article ad ads advert creative banner campaign offer
    promo promotion coupon action arm variant treatment drug medication option choice candidate
    content video movie film song track book story post page url domain app template message
    subjectline slot placement widget model policy experiment exp test data dataset source version
    run seed batch fold split partition file job env environment task category cat class type kind
    group segment tier plan level status label tag topic genre brand make vendor supplier merchant
    seller publisher advertiser channel platform os language lang locale currency country nation
    region state province county district city town zip zipcode postal postcode geo area zone market
    location place site store shop branch clinic hospital ward center centre school department dept
    warehouse airport origin destination dest route carrier diagnosis dx icd occupation industry
    sex gender race ethnicity species color colour query keyword recipe dish course lesson question
    listing hotel restaurant venue album artist playlist show headline image layout theme feed asset
    deal bundle package service discount incentive notification strategy rule bucket cohort goods
    """
)
# Among those, what a ranked list may answer or fill.
PAGES = _words("query page feed playlist widget placement batch")
POSITIONS = _words("position pos slot rank ranking")
DURATIONS = _words("days weeks months years hours minutes seconds")
MEASURES = _words(
    """
    age height weight mass bmi size length width depth area volume dose dosage price cost fee amount
    value revenue income wage salary earnings spend sales profit quantity qty count score rating
    rate ratio share pct percent prob probability pressure bp sbp dbp map pulse temperature temp
    glucose lactate creatinine speed velocity distance lat latitude lon lng longitude pop population
    epsilon lr loss entropy logit q obs observation context feature feat embedding emb affinity
    """
)
# What a length of time is of.
SPANS = _words(
    """
    duration latency dwell wait delay tenure experience response reaction spent played watch sleep
    load processing recovery screen lap
    """
)
# Dates other than the decision's.
OTHER_TIMES = _words(
    """
    birth born birthday birthdate dob expiry expires expiration due deadline signup registered
    registration joined release released
    """
)
# What counts down as an episode goes on.
REMAINING = _words(
    """
    remaining remain remains rem left budget balance stock inventory credit credits quota allowance
    capacity fuel battery lives countdown ttl until till to togo before horizon
    """
)

CLOCKS = _words(
    "timestamp datetime date ts tstamp stamp epoch unixtime elapsed timestep step tick frame clock"
)
COUNTERS = _words(
    """
    time day week wk month quarter year yr period wave visit round turn stage phase cycle bloc block
    trial attempt iteration iter sequence seq order occasion session event decision move hour minute
    second steps days weeks months years hours minutes seconds ms offset t sec secs mins hr hrs
    """
)
# Among those, the ones that say when and not for how long; and words that make any of them do so.
MOMENTS = _words("visit week day wave round period seq sequence turn occasion")
SINCE = _words("since from chart event")
# These start again by themselves, with no regard to episodes.
CYCLIC = _words(
    "hour hours hr minute second weekday weekend dow sun sunday month dec quarter season tod"
)
ROW_NUMBERS = _words("unnamed index rownames row rownum rowid")

AROUND_FLAGS = _words("is was episode ep env flag step row of")
NEGATIONS = _words("not non")
TERMINATED = _words("done dones terminal terminals terminated terminateds termination terminations")
TRUNCATED = _words("timeout timeouts truncated truncateds truncation truncations timelimit")
# Endings whose kind the name does not settle.
LAST = _words("last end ends ended final finished over eoe stop stopped complete completed")
LOST = _words("censored censor censoring cens lost ltfu dropout cut cutoff unfinished incomplete")
# What an episode comes to, which is naturally recorded on its last row.
RESULTS = _words(
    """
    died death dead deceased expired mortality survived survival alive recovered cured relapse
    relapsed readmitted readmission discharged converted conversion purchase purchased bought sale
    ordered booked paid subscribed unsubscribed renewed retained churn churned cancelled canceled
    default defaulted success successful succeeded solved resolved passed failed failure won win
    goal crashed click clicked outcome result label reward bonus correct graduated event
    """
)

WEIGHTS = _words("weight weights wt wts wgt wght w multiplier")
SAMPLING = _words(
    """
    sample samples sampling sampled samp downsample downsampling subsample subsampling undersample
    undersampling keep
    """
)
# Before "weight", these say as much.
WEIGHED = _words("survey design case row record freq frequency instance example expansion")
SURVEY_WEIGHTS = _words("pweight fweight sampwt sampwgt perwt hhwt finalwt fnlwgt pwgtp wtfinl")
RATES = _words("rate prob probability fraction frac ratio factor")

# Whole names that people give to the size of a group, after a GROUP BY.
GROUP_SIZES = _words(
    """
    count counts cnt count(*) count(1) count_star() n len freq frequency rows n_rows num_rows nrows
    row_count records n_obs nobs episodes n_episodes num_episodes users n_users num_users user_count
    impressions
    """
)
